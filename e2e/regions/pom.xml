<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: it names MirrorMaker's jars, which the test asks Maven for. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>com.example.payonce</groupId>
  <artifactId>mirror-maker</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <dependencies>
    <!-- The same version as the mirror-maker image in deploy/regions/docker-compose.yml. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-mirror</artifactId>
      <version>4.3.2</version>
    </dependency>
    <!-- Without a binding it logs nothing. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
