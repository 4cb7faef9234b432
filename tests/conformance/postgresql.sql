CREATE TABLE conf_types (
  id bigint PRIMARY KEY,
  flag boolean, whole bigint, single real, wide double precision, exact numeric, words text,
  blob bytea, day date, moment timestamptz, doc jsonb,
  flags boolean[], wholes bigint[], singles real[], wides float8[], exacts numeric[],
  wordss varchar[], blobs bytea[], days date[], moments timestamp with time zone[], docs jsonb[]
);

CREATE TABLE conf_parent (
  id bigint PRIMARY KEY,
  name varchar(5) NOT NULL,
  code text,
  stock bigint,
  low text GENERATED ALWAYS AS (lower(name)) STORED,
  grade bigint DEFAULT 7 NOT NULL,
  stamp spanner.commit_timestamp,
  seen timestamptz,
  tags varchar(2)[],
  icon bytea,
  vec real[] VECTOR LENGTH 2,
  CONSTRAINT conf_stocked CHECK (stock >= 0)
);
CREATE UNIQUE INDEX conf_by_code ON conf_parent (code) INCLUDE (stock) WHERE code IS NOT NULL;
ALTER TABLE conf_parent ADD SYNONYM conf_alias;

CREATE TABLE conf_child (id bigint, n bigint, note text, PRIMARY KEY (id, n))
  INTERLEAVE IN PARENT conf_parent ON DELETE CASCADE;
CREATE TABLE conf_pinned (id bigint, n bigint, PRIMARY KEY (id, n))
  INTERLEAVE IN PARENT conf_parent ON DELETE NO ACTION;

CREATE TABLE conf_owner (id bigint PRIMARY KEY, name text);
CREATE TABLE conf_pet (
  id bigint PRIMARY KEY, owner bigint,
  CONSTRAINT conf_owned FOREIGN KEY (owner) REFERENCES conf_owner (id) ON DELETE CASCADE
);
CREATE TABLE conf_bill (
  id bigint PRIMARY KEY, payer bigint,
  CONSTRAINT conf_paid FOREIGN KEY (payer) REFERENCES conf_parent (id)
);

CREATE TABLE conf_keys (a text, b bigint, v bigint, PRIMARY KEY (a, b));
CREATE UNIQUE INDEX conf_by_v ON conf_keys (v DESC);

CREATE TABLE conf_sharded (
  id bigint NOT NULL, shard bigint GENERATED ALWAYS AS (mod(id, 4)) STORED, v bigint,
  PRIMARY KEY (shard, id)
);

CREATE SCHEMA conf_space;
CREATE TABLE conf_space.items (id bigint PRIMARY KEY, "Label" text);
