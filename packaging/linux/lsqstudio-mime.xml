<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-lsqstudio">
    <comment>lsqstudio document</comment>
    <sub-class-of type="application/zip"/>
    <icon name="lsqstudio"/>
    <glob pattern="*.lsq"/>
  </mime-type>
</mime-info>
