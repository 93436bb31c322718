-- Whom to score: customers who have not opted out, and have not been contacted since $since.
-- Reads customers(customer_id, ...), opt_outs(customer_id) and contacts(customer_id, contacted).
--   funnel score model.json crm.duckdb --sql sql/prospects.sql --param since=2026-01-01 --into scores --replace
SELECT *
FROM customers c
WHERE NOT EXISTS (FROM opt_outs o WHERE o.customer_id = c.customer_id)
    AND NOT EXISTS (FROM contacts k WHERE k.customer_id = c.customer_id AND k.contacted >= $since)
ORDER BY customer_id
