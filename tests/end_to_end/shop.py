"""A random day in a shop, as SQL transactions. It counts the rows that they change."""

import random
from itertools import count


class Shop:
    def __init__(self, seed):
        self.changes = 0
        self._random = random.Random(seed)
        self._ids = count(1)
        self._emails = {}  # by customer
        self._buyers = {}  # by order
        self._lines = {}  # by order
        self._freed_emails = []

    def until(self, changes):
        """Transactions that bring the number of changed rows up to this."""
        weights = {
            self._sign_up: 12,
            self._order: 25,
            self._rename: 8,
            self._swap_emails: 4,
            self._change_email: 4,
            self._pay: 12,
            self._transfer: 4,
            self._edit_line: 8,
            self._order_again: 4,
            self._cancel: 4,
            self._leave: 3,
            self._renumber_order: 2,
            self._renumber_customer: 1,
            self._stock: 9,
            self._clear_stock: 0.05,
        }
        script = []
        while self.changes < changes:
            (step,) = self._random.choices(list(weights), list(weights.values()))
            if len(self._emails) < 5 or len(self._buyers) < 5:
                step = self._sign_up if len(self._emails) < 5 else self._order
            script.append(f"BEGIN; {'; '.join(step())}; COMMIT;\n")
        return "".join(script)

    def _any(self, rows):
        return self._random.choice(list(rows))

    def _email(self):
        """Often one that another customer has just given up."""
        reuse = self._freed_emails and self._random.random() < 0.7
        return self._freed_emails.pop() if reuse else f"{next(self._ids)}@example.com"

    def _change(self, rows, sql):
        self.changes += rows
        return sql

    def _orders_of(self, customer):
        return [order for order, buyer in self._buyers.items() if buyer == customer]

    def _sign_up(self):
        id, email = next(self._ids), self._email()
        self._emails[id] = email
        bio = self._random.choice(["NULL", "'short'", f"repeat('about {id} ', 400)"])
        row = f"{id}, '{email}', 'Zoë {id}', '{{new,\"a,b\"}}', {bio}, date '1960-01-01' + {id}"
        yield self._change(1, f"INSERT INTO customers VALUES ({row})")

    def _rename(self):
        id, name = self._any(self._emails), next(self._ids)
        yield self._change(1, f"UPDATE customers SET name = 'N{name}' WHERE id = {id}")

    def _set_email(self, id, email):
        self._emails[id] = email
        return self._change(1, f"UPDATE customers SET email = '{email}' WHERE id = {id}")

    def _change_email(self):
        id, new = self._any(self._emails), self._email()
        self._freed_emails.append(self._emails[id])
        yield self._set_email(id, new)

    def _swap_emails(self):
        (one, first), (other, second) = self._random.sample(list(self._emails.items()), 2)
        yield self._set_email(one, "swapping")
        yield self._set_email(other, first)
        yield self._set_email(one, second)

    def _leave(self):
        id = self._any(self._emails)
        self._freed_emails.append(self._emails.pop(id))
        rows = 1 + sum(map(self._forget, self._orders_of(id)))
        yield self._change(rows, f"DELETE FROM customers WHERE id = {id}")

    def _renumber_customer(self):
        old, new = self._any(self._emails), next(self._ids)
        self._emails[new] = self._emails.pop(old)
        orders = self._orders_of(old)
        self._buyers.update(dict.fromkeys(orders, new))
        yield self._change(1 + len(orders), f"UPDATE customers SET id = {new} WHERE id = {old}")

    def _order(self, id=None):
        id = id or next(self._ids)
        buyer = self._buyers[id] = self._any(self._emails)
        total, placed = self._random.randrange(10**6) / 100, self._random.randrange(10**13)
        moment = f"timestamptz '2024-01-01 00:00+00' + interval '{placed} microseconds'"
        row = f"{id}, {buyer}, DEFAULT, {total}, {moment}"
        yield self._change(1, f"INSERT INTO orders VALUES ({row})")
        self._lines[id] = set(range(self._random.randint(1, 4)))
        for line in self._lines[id]:
            row = f"{id}, {line}, 's{self._random.randrange(200)}', 1"
            yield self._change(1, f"INSERT INTO order_lines VALUES ({row})")

    def _pay(self):
        id, status = self._any(self._buyers), self._random.choice(["'paid'", "'sent'", "NULL"])
        yield self._change(1, f"UPDATE orders SET status = {status} WHERE id = {id}")

    def _transfer(self):
        id = self._any(self._buyers)
        buyer = self._buyers[id] = self._any(self._emails)
        yield self._change(1, f"UPDATE orders SET customer_id = {buyer} WHERE id = {id}")

    def _edit_line(self):
        id, line = self._any(self._buyers), self._random.randrange(4)
        where = f"WHERE id = {id} AND line = {line}"
        if line not in self._lines[id]:
            self._lines[id].add(line)
            yield self._change(1, f"INSERT INTO order_lines VALUES ({id}, {line}, 's0', 1)")
        elif self._random.random() < 0.5:
            self._lines[id].remove(line)
            yield self._change(1, f"DELETE FROM order_lines {where}")
        else:
            yield self._change(1, f"UPDATE order_lines SET quantity = quantity + 1 {where}")

    def _forget(self, order):
        del self._buyers[order]
        return 1 + len(self._lines.pop(order))

    def _cancel(self, id=None):
        id = id or self._any(self._buyers)
        yield self._change(self._forget(id), f"DELETE FROM orders WHERE id = {id}")

    def _order_again(self):
        id = self._any(self._buyers)
        yield from self._cancel(id)
        yield from self._order(id)

    def _renumber_order(self):
        old, new = self._any(self._buyers), next(self._ids)
        self._buyers[new], self._lines[new] = self._buyers.pop(old), self._lines.pop(old)
        rows = 1 + len(self._lines[new])
        yield self._change(rows, f"UPDATE orders SET id = {new} WHERE id = {old}")

    def _stock(self):
        sku, price = self._random.randrange(200), self._random.randrange(10**4) / 100
        row = f"'s{sku}', {price}, '\\x{self._random.randbytes(4).hex()}'"
        conflict = "ON CONFLICT (sku) DO UPDATE SET price = excluded.price"
        yield self._change(1, f"INSERT INTO products VALUES ({row}) {conflict}")

    def _clear_stock(self):
        yield self._change(1, "TRUNCATE products")
