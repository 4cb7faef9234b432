CREATE TABLE conf_types (
  id INT64 NOT NULL,
  flag BOOL, whole INT64, single FLOAT32, wide FLOAT64, exact NUMERIC, words STRING(MAX),
  blob BYTES(MAX), day DATE, moment TIMESTAMP, doc JSON,
  flags ARRAY<BOOL>, wholes ARRAY<INT64>, singles ARRAY<FLOAT32>, wides ARRAY<FLOAT64>,
  exacts ARRAY<NUMERIC>, wordss ARRAY<STRING(MAX)>, blobs ARRAY<BYTES(MAX)>, days ARRAY<DATE>,
  moments ARRAY<TIMESTAMP>, docs ARRAY<JSON>,
) PRIMARY KEY (id);

CREATE TABLE conf_parent (
  id INT64 NOT NULL,
  name STRING(5) NOT NULL,
  code STRING(MAX),
  stock INT64,
  low STRING(MAX) AS (LOWER(name)) STORED,
  grade INT64 NOT NULL DEFAULT (7),
  stamp TIMESTAMP OPTIONS (allow_commit_timestamp = true),
  seen TIMESTAMP,
  tags ARRAY<STRING(2)>,
  icon BYTES(2),
  vec ARRAY<FLOAT32>(vector_length=>2),
  CONSTRAINT conf_stocked CHECK (stock >= 0),
) PRIMARY KEY (id);
CREATE UNIQUE NULL_FILTERED INDEX conf_by_code ON conf_parent (code) STORING (stock);
ALTER TABLE conf_parent ADD SYNONYM conf_alias;

CREATE TABLE conf_child (id INT64 NOT NULL, n INT64 NOT NULL, note STRING(MAX))
  PRIMARY KEY (id, n), INTERLEAVE IN PARENT conf_parent ON DELETE CASCADE;
CREATE TABLE conf_pinned (id INT64 NOT NULL, n INT64 NOT NULL)
  PRIMARY KEY (id, n), INTERLEAVE IN PARENT conf_parent ON DELETE NO ACTION;

CREATE TABLE conf_owner (id INT64 NOT NULL, name STRING(MAX)) PRIMARY KEY (id);
CREATE TABLE conf_pet (
  id INT64 NOT NULL, owner INT64,
  CONSTRAINT conf_owned FOREIGN KEY (owner) REFERENCES conf_owner (id) ON DELETE CASCADE,
) PRIMARY KEY (id);
CREATE TABLE conf_bill (
  id INT64 NOT NULL, payer INT64,
  CONSTRAINT conf_paid FOREIGN KEY (payer) REFERENCES conf_parent (id),
) PRIMARY KEY (id);

CREATE TABLE conf_keys (a STRING(MAX), b INT64, v INT64) PRIMARY KEY (a, b DESC);
CREATE UNIQUE INDEX conf_by_v ON conf_keys (v DESC);

CREATE TABLE conf_sharded (
  id INT64 NOT NULL, shard INT64 NOT NULL AS (MOD(id, 4)) STORED, v INT64,
) PRIMARY KEY (shard, id);

CREATE SCHEMA conf_space;
CREATE TABLE conf_space.items (id INT64 NOT NULL, Label STRING(MAX)) PRIMARY KEY (id);
