<annotation>
  <size><width>27</width><height>19</height></size>
  <object><name>cat</name><difficult>0</difficult><bndbox><xmin>2</xmin><ymin>3</ymin><xmax>14</xmax><ymax>12</ymax></bndbox></object>
  <object><name>dog</name><difficult>1</difficult><bndbox><xmin>10</xmin><ymin>1</ymin><xmax>27</xmax><ymax>19</ymax></bndbox></object>
  <object><name>cat</name><difficult>0</difficult><bndbox><xmin>20</xmin><ymin>12</ymin><xmax>26</xmax><ymax>18</ymax></bndbox></object>
</annotation>
