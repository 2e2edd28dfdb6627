-- Builds a table of about @mib MiB in memory, changes it, and prints what it then holds.
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, note TEXT);
INSERT INTO orders
  SELECT value, value * 7919 % 1000, printf('%.*c', 700 + value % 300, char(65 + value % 26)) || value
  FROM generate_series(1, @mib * 1024);
CREATE INDEX by_customer ON orders (customer);
BEGIN;
DELETE FROM orders WHERE id % 50 = 0;
ROLLBACK;
UPDATE orders SET note = lower(note) WHERE customer < 20;
SELECT customer, count(*), sum(length(note)) FROM orders WHERE customer < 5 GROUP BY customer;
SELECT hex(sha3_query('SELECT * FROM orders'));
PRAGMA quick_check;
