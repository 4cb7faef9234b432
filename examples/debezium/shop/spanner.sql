-- The replica, with a unique index, a foreign key and an interleaved table.
CREATE TABLE customers (
  id INT64 NOT NULL,
  email STRING(MAX) NOT NULL,
  name STRING(MAX),
  tags ARRAY<STRING(MAX)>,
  bio STRING(MAX),
  born DATE
) PRIMARY KEY (id);
CREATE UNIQUE INDEX customers_by_email ON customers (email);

CREATE TABLE orders (
  id INT64 NOT NULL,
  customer_id INT64 NOT NULL,
  status STRING(MAX),
  total NUMERIC,
  placed TIMESTAMP,
  CONSTRAINT buyer FOREIGN KEY (customer_id) REFERENCES customers (id)
) PRIMARY KEY (id);

CREATE TABLE order_lines (
  id INT64 NOT NULL,
  line INT64 NOT NULL,
  sku STRING(MAX),
  quantity INT64
) PRIMARY KEY (id, line), INTERLEAVE IN PARENT orders ON DELETE CASCADE;

CREATE TABLE products (sku STRING(MAX) NOT NULL, price NUMERIC, image BYTES(MAX)) PRIMARY KEY (sku);
