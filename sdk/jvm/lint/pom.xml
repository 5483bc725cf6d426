<?xml version="1.0" encoding="UTF-8"?>
<!-- The linters for all Java and Kotlin in the checkout. scripts/lint.sh runs them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.hutch</groupId>
  <artifactId>lint</artifactId>
  <version>0.1.0</version>

  <properties>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <checkout>${project.basedir}/../../..</checkout>
  </properties>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-checkstyle-plugin</artifactId>
        <version>3.6.0</version>
        <configuration>
          <configLocation>${project.basedir}/checkstyle.xml</configLocation>
          <consoleOutput>true</consoleOutput>
          <sourceDirectories>
            <folder>${checkout}/sdk/jvm/java/src</folder>
            <folder>${checkout}/tests/sdk</folder>
            <folder>${checkout}/examples/sdk</folder>
          </sourceDirectories>
        </configuration>
      </plugin>
      <plugin>
        <groupId>com.github.gantsign.maven</groupId>
        <artifactId>ktlint-maven-plugin</artifactId>
        <version>3.5.0</version>
        <configuration>
          <sourceRoots>
            <folder>${checkout}/sdk/jvm/kotlin/src</folder>
            <folder>${checkout}/tests/sdk</folder>
            <folder>${checkout}/examples/sdk</folder>
          </sourceRoots>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
