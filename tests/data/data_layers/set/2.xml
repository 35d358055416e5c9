<annotation>
  <size><width>20</width><height>20</height></size>
  <object><name>dog</name><difficult>0</difficult><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>4</xmax><ymax>5</ymax></bndbox></object>
  <object><name>cat</name><difficult>0</difficult><bndbox><xmin>3</xmin><ymin>6</ymin><xmax>22</xmax><ymax>17</ymax></bndbox></object>
</annotation>
