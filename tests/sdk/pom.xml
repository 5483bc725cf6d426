<?xml version="1.0" encoding="UTF-8"?>
<!-- A user's project, whose sources are in its own folder. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>dev.hutch</groupId>
    <artifactId>hutch-parent</artifactId>
    <version>0.1.0</version>
    <relativePath>../../sdk/jvm</relativePath>
  </parent>
  <artifactId>scenarios</artifactId>

  <dependencies>
    <dependency>
      <groupId>dev.hutch</groupId>
      <artifactId>hutch-kotlin</artifactId>
      <version>0.1.0</version>
    </dependency>
  </dependencies>

  <build>
    <sourceDirectory>${project.basedir}</sourceDirectory>
    <plugins>
      <plugin>
        <groupId>org.jetbrains.kotlin</groupId>
        <artifactId>kotlin-maven-plugin</artifactId>
        <executions>
          <execution>
            <goals>
              <goal>compile</goal>
            </goals>
          </execution>
        </executions>
      </plugin>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <outputFile>classpath</outputFile>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
