-- The source. Every table has PostgreSQL's default replica identity.
CREATE TABLE customers (
  id bigint PRIMARY KEY,
  email text NOT NULL UNIQUE,
  name text,
  tags text[],
  bio text,
  born date
);
-- Uncompressed, a long biography is stored out of line, and an update that leaves it alone omits it.
ALTER TABLE customers ALTER bio SET STORAGE EXTERNAL;

CREATE TABLE orders (
  id bigint PRIMARY KEY,
  customer_id bigint NOT NULL REFERENCES customers ON DELETE CASCADE ON UPDATE CASCADE,
  status text DEFAULT 'new',
  total numeric(12, 2),
  placed timestamptz
);
CREATE INDEX ON orders (customer_id);

CREATE TABLE order_lines (
  id bigint NOT NULL REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
  line int NOT NULL,
  sku text,
  quantity int,
  PRIMARY KEY (id, line)
);

CREATE TABLE products (sku text PRIMARY KEY, price numeric(10, 2), image bytea);
