-- Eleven tables with a cycle of foreign keys (stores and staff), a table that refers to itself in
-- both directions, and the values that exports get wrong.
SELECT setseed(0.5);
CREATE TABLE awkward AS SELECT row_number() OVER () AS n, value FROM unnest(ARRAY[
    'plain', '', NULL, 'NULL', 'NA', '\N', '\.', 'C:\temp', E'a\nb', E'a\r\nb', E'tab\there', '"q"',
    'a, b', ' padded ', '{x}', '007', 'é😀', E'end\\', 'Id']) AS value;
CREATE FUNCTION odd(i bigint) RETURNS text LANGUAGE sql AS 'SELECT value FROM awkward WHERE n = i % 19 + 1';

CREATE TABLE countries (code text PRIMARY KEY, name text NOT NULL);
CREATE TABLE cities (id bigint PRIMARY KEY, country text NOT NULL REFERENCES countries, name text);
CREATE TABLE stores (id bigint PRIMARY KEY, city bigint NOT NULL REFERENCES cities, manager bigint NOT NULL);
CREATE TABLE staff (
    id bigint PRIMARY KEY, store bigint NOT NULL REFERENCES stores DEFERRABLE INITIALLY DEFERRED,
    boss bigint REFERENCES staff, picture bytea, active boolean);
ALTER TABLE stores ADD FOREIGN KEY (manager) REFERENCES staff DEFERRABLE INITIALLY DEFERRED;
CREATE TABLE customers (id uuid PRIMARY KEY, city bigint REFERENCES cities, zip text, born date, profile jsonb);
CREATE TABLE categories (id bigint PRIMARY KEY, name text);
CREATE TABLE products (id bigint PRIMARY KEY, price numeric(20, 4), weight double precision, tags text[], sizes bigint[]);
CREATE TABLE product_categories (product bigint REFERENCES products, category bigint REFERENCES categories, PRIMARY KEY (product, category));
CREATE TABLE orders (id bigint PRIMARY KEY, customer uuid NOT NULL REFERENCES customers, clerk bigint REFERENCES staff, placed timestamptz, region text);
CREATE TABLE order_lines (id bigint REFERENCES orders, line bigint, product bigint REFERENCES products, note text, PRIMARY KEY (id, line));
CREATE TABLE refunds (id bigint PRIMARY KEY, purchase bigint REFERENCES orders, amount numeric(12, 2));

BEGIN;
INSERT INTO countries VALUES ('NA', 'Namibia'), ('DE', ''), ('US', 'United States');
INSERT INTO cities SELECT i, (ARRAY['NA', 'DE', 'US'])[i % 3 + 1], odd(i) FROM generate_series(1, 40) i;
INSERT INTO stores SELECT i, i, 5 * i FROM generate_series(1, 4) i;
INSERT INTO staff SELECT i, i % 4 + 1, nullif((i * 7) % 21, 0), convert_to(odd(i), 'UTF8'), nullif(i % 3, 2) = 1 FROM generate_series(1, 20) i;
UPDATE staff SET picture = '\x00ff0a5c' WHERE id = 1;
INSERT INTO customers SELECT md5(i::text)::uuid, nullif(i % 41, 0), lpad(i::text, 5, '0'), date '1900-01-01' + 300 * nullif(i % 90, 0),
    CASE WHEN i % 7 > 0 THEN jsonb_build_object('note', odd(i), 'n', jsonb_build_array(i, 1.5, NULL)) END FROM generate_series(1, 100) i;
INSERT INTO categories SELECT i, odd(i) FROM generate_series(1, 19) i;
INSERT INTO products SELECT i, 9007199254740993.0001 / i, nullif(random(), 0) * 10 ^ (i % 40 - 20),
    CASE i % 10 WHEN 0 THEN NULL WHEN 1 THEN '{}' ELSE ARRAY[odd(i), odd(3 * i)] END, ARRAY[i, NULL, 9223372036854775807] FROM generate_series(1, 60) i;
INSERT INTO product_categories SELECT i, i % 19 + 1 FROM generate_series(1, 60) i;
INSERT INTO orders SELECT i, md5((i % 100 + 1)::text)::uuid, nullif(i % 21, 0), timestamptz '2024-03-04 10:20:30+05:30' + i * interval '1 day 1.000001 s',
    (ARRAY['eu', 'a/b c', NULL, '007'])[i % 4 + 1] FROM generate_series(1, 300) i;
INSERT INTO order_lines SELECT i / 3 + 1, i % 3, i % 60 + 1, odd(i) FROM generate_series(0, 899) i;
COMMIT;
