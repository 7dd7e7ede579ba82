<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>4.2.0</version>
    <relativePath/>
  </parent>
  <groupId>com.example.payonce</groupId>
  <artifactId>parallel-peer</artifactId>
  <version>1</version>
  <description>The benchmark's Confluent Parallel Consumer peer. Spring only wires it together.</description>

  <properties>
    <java.version>17</java.version>
    <!-- The client that this release of the parallel consumer is built against. -->
    <kafka.version>3.9.1</kafka.version>
    <!-- The benchmark builds outside the source tree. -->
    <build.folder>${project.basedir}/target</build.folder>
  </properties>

  <!-- The library's own POM names these repositories. The peer needs nothing from them, so they are turned off. -->
  <repositories>
    <repository>
      <id>confluent</id>
      <url>file:///unused</url>
      <releases><enabled>false</enabled></releases>
      <snapshots><enabled>false</enabled></snapshots>
    </repository>
    <repository>
      <id>jitpack.io</id>
      <url>file:///unused</url>
      <releases><enabled>false</enabled></releases>
      <snapshots><enabled>false</enabled></snapshots>
    </repository>
    <repository>
      <id>astubbs-truth-generator</id>
      <url>file:///unused</url>
      <releases><enabled>false</enabled></releases>
      <snapshots><enabled>false</enabled></snapshots>
    </repository>
  </repositories>

  <dependencies>
    <dependency>
      <groupId>io.confluent.parallelconsumer</groupId>
      <artifactId>parallel-consumer-core</artifactId>
      <version>0.5.3.3</version>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-jdbc</artifactId>
    </dependency>
    <dependency>
      <groupId>org.springframework.boot</groupId>
      <artifactId>spring-boot-starter-jackson</artifactId>
    </dependency>
    <dependency>
      <groupId>org.postgresql</groupId>
      <artifactId>postgresql</artifactId>
    </dependency>
    <dependency>
      <groupId>org.apache.avro</groupId>
      <artifactId>avro</artifactId>
      <version>1.12.2</version>
    </dependency>
  </dependencies>

  <build>
    <directory>${build.folder}</directory>
    <finalName>parallel-peer</finalName>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <configuration>
          <!-- All but the listener is the Spring peer's code, so that the two differ only in how they consume. -->
          <compileSourceRoots>
            <root>${project.basedir}/src/main/java</root>
            <root>${project.basedir}/../spring/src/main/java</root>
          </compileSourceRoots>
          <excludes>
            <exclude>**/PaymentListener.java</exclude>
          </excludes>
        </configuration>
      </plugin>
      <plugin>
        <groupId>org.springframework.boot</groupId>
        <artifactId>spring-boot-maven-plugin</artifactId>
      </plugin>
    </plugins>
  </build>
</project>
