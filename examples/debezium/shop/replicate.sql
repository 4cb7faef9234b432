-- Every table of a PostgreSQL database, from Debezium's topics to Spanner. Put
-- flink-sql-connector-kafka and the jar that `spanner-sink flink-jar` names in Flink's lib folder, then:
--
--   sql-client.sh -f replicate.sql

SET 'parallelism.default' = '2';
SET 'execution.checkpointing.interval' = '2s';

CREATE TABLE changes (
  topic STRING METADATA VIRTUAL,
  `key` BYTES,
  `value` BYTES
) WITH (
  'connector' = 'kafka',
  'properties.bootstrap.servers' = '127.0.0.1:9092',
  'topic-pattern' = 'shop\.public\..*',
  'scan.startup.mode' = 'earliest-offset',
  'scan.topic-partition-discovery.interval' = '10s',
  'key.format' = 'raw',
  'key.fields' = 'key',
  'value.format' = 'raw',
  'value.fields-include' = 'EXCEPT_KEY'
);

CREATE TABLE replica (
  topic STRING,
  `key` BYTES,
  `value` BYTES
) WITH (
  'connector' = 'spanner',
  'format' = 'debezium',
  'project' = 'local',
  'instance' = 'local',
  'database' = 'local',
  'sink.dead-letters.directory' = '/var/lib/shop/refused'
);

INSERT INTO replica SELECT topic, `key`, `value` FROM changes;
