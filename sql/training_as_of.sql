-- A training table with covariates as they stood before each contact. Later values would give the outcome away.
-- Reads contacts(customer_id, contacted, and the stages), history(customer_id, valid_from, ...) and
-- orders(customer_id, ordered_at, amount).
WITH running AS (
    SELECT customer_id, ordered_at, sum(count(*)) OVER so_far AS orders, sum(sum(amount)) OVER so_far AS spend
    FROM orders
    GROUP BY customer_id, ordered_at
    WINDOW so_far AS (PARTITION BY customer_id ORDER BY ordered_at)
)
SELECT
    c.*,
    h.* EXCLUDE (customer_id, valid_from),
    coalesce(r.orders, 0) AS earlier_orders,
    coalesce(r.spend, 0) AS earlier_spend,
    date_diff('day', r.ordered_at, c.contacted) AS days_since_order
FROM contacts c
ASOF LEFT JOIN history h ON h.customer_id = c.customer_id AND h.valid_from < c.contacted
ASOF LEFT JOIN running r ON r.customer_id = c.customer_id AND r.ordered_at < c.contacted
ORDER BY c.customer_id, c.contacted
