<annotation>
  <size><width>17</width><height>26</height></size>
</annotation>
