<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.hutch</groupId>
    <artifactId>hutch-parent</artifactId>
    <version>0.1.0</version>
  </parent>
  <artifactId>hutch</artifactId>
  <description>Run code, commands and plans in Hutch's sandboxes</description>

  <dependencies>
    <dependency>
      <groupId>com.fasterxml.jackson.core</groupId>
      <artifactId>jackson-databind</artifactId>
      <version>${jackson.version}</version>
    </dependency>
  </dependencies>
</project>
