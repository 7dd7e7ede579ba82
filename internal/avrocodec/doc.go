// Package avrocodec reads Avro records that anyone may have written, in the Confluent
// wire format. It knows no particular event: package schemas ties it to ours.
//
// A record is decoded in four steps:
//
//  1. [Unframe] splits it into the id of its writer's schema and its Avro bytes (wire.go).
//  2. [Subject.Fetch] gets that schema from the registry, once (writers.go), and parses it (parse.go).
//  3. [Version.Convert] checks every length and count (guard.go), and rewrites the bytes
//     as a record of our own schema (resolve.go).
//  4. [RecordType.Unmarshal] lets the Avro library fill in the Go struct (record.go).
//
// The library comes last because it trusts its input. It never sees another writer's
// schema, nor bytes that have not been checked.
package avrocodec
