-- Every balance is the sum of its ledger entries
SELECT id FROM (
    SELECT id, balance AS amount FROM {Account}
    UNION ALL SELECT account_id, -amount FROM {Entry}
) t GROUP BY id HAVING SUM(amount) <> 0;

-- No balance is negative
SELECT id FROM {Account} WHERE balance < 0;

-- Every transfer credits what it debits
SELECT ref FROM {Entry} WHERE kind = 'transfer' GROUP BY ref HAVING SUM(amount) <> 0;

-- Every order was paid in full by its buyer
SELECT id FROM (
    SELECT id, account_id, total AS amount FROM {Order}
    UNION ALL SELECT ref, account_id, amount FROM {Entry} WHERE kind = 'order'
) t GROUP BY id, account_id HAVING SUM(amount) <> 0;

-- Every order's total is the sum of its lines
SELECT id FROM (
    SELECT id, total AS amount FROM {Order}
    UNION ALL SELECT order_id, -price * quantity FROM {Line}
) t GROUP BY id HAVING SUM(amount) <> 0;

-- Every order has one event in the outbox
SELECT id FROM (
    SELECT id, 1 AS n FROM {Order}
    UNION ALL SELECT order_id, -1 FROM {Event}
) t GROUP BY id HAVING SUM(n) <> 0;

-- Every product's stock is what was supplied, less what was ordered
SELECT id FROM (
    SELECT id, supplied - stock AS n FROM {Product}
    UNION ALL SELECT l.sku, -l.quantity FROM {Line} l JOIN {Order} o ON o.id = l.order_id WHERE NOT o.flash_sale
) t GROUP BY id HAVING SUM(n) <> 0;

-- Every flash sale's stock is what was offered, less what was ordered
SELECT id FROM (
    SELECT id, quantity AS n FROM {Sale}
    UNION ALL SELECT item, -quantity FROM tierlock_stock WHERE name = 'sale-stock'
    UNION ALL SELECT l.sku, -l.quantity FROM {Line} l JOIN {Order} o ON o.id = l.order_id WHERE o.flash_sale
) t GROUP BY id HAVING SUM(n) <> 0;

-- Nothing is oversold
SELECT id FROM {Product} WHERE stock < 0
UNION ALL SELECT item FROM tierlock_stock WHERE name = 'sale-stock' AND quantity < 0;

-- Every refund was credited
SELECT id FROM (
    SELECT id, amount FROM {Refund}
    UNION ALL SELECT ref, -amount FROM {Entry} WHERE kind = 'refund'
) t GROUP BY id HAVING SUM(amount) <> 0;

-- No payment is refunded by more than its amount
SELECT r.payment_id FROM {Refund} r LEFT JOIN {Entry} e ON e.ref = r.payment_id AND e.kind = 'payment'
GROUP BY r.payment_id HAVING SUM(r.amount) > COALESCE(MAX(-e.amount), 0);

-- Every finished capture was credited
SELECT id FROM (
    SELECT id, account_id, amount FROM {Capture} WHERE status = 'captured'
    UNION ALL SELECT ref, account_id, -amount FROM {Entry} WHERE kind = 'capture'
) t GROUP BY id, account_id HAVING SUM(amount) <> 0;

-- The gateway's charges are the captures, apart from those still pending
SELECT id FROM (
    SELECT id, amount, 0 AS pending FROM {Capture} WHERE status = 'captured'
    UNION ALL SELECT id, 0, 1 FROM {Capture} WHERE status = 'pending'
    UNION ALL SELECT id, -amount, 0 FROM {Charge}
) t GROUP BY id HAVING SUM(amount) <> 0 AND SUM(pending) = 0;

-- Every settlement is the sum of its orders
SELECT id FROM (
    SELECT id, total AS amount, orders AS n FROM {Settlement}
    UNION ALL SELECT settlement_id, -total, -1 FROM {Order} WHERE settlement_id <> ''
) t GROUP BY id HAVING SUM(amount) <> 0 OR SUM(n) <> 0;
