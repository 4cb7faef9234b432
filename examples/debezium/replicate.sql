-- Debezium JSON to Spanner. From the repository's root:
--
--   spanner-sink serve --ddl examples/debezium/schema.sql --port 9010 &
--   SPANNER_EMULATOR_HOST=127.0.0.1:9010 spanner-sink sql examples/debezium/replicate.sql

-- The primary key lets Flink pass an update on as an update, and not as a delete and an insert.
CREATE TABLE product_changes (
  id BIGINT,
  name STRING,
  price DECIMAL(38, 9),
  updated_at TIMESTAMP_LTZ(6),
  PRIMARY KEY (id) NOT ENFORCED
) WITH (
  'connector' = 'filesystem',
  'path' = 'examples/debezium/products.json',
  'format' = 'debezium-json',
  'debezium-json.timestamp-format.standard' = 'ISO-8601'
);

CREATE TABLE products (
  Id BIGINT,
  Name STRING,
  Price DECIMAL(38, 9),
  UpdatedAt TIMESTAMP_LTZ(6),
  PRIMARY KEY (Id) NOT ENFORCED
) WITH (
  'connector' = 'spanner',
  'project' = 'local',
  'instance' = 'local',
  'database' = 'local',
  'table' = 'Products'
);

INSERT INTO products SELECT * FROM product_changes;
