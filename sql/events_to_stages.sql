-- An event log as a stage table: a row for each contacted customer, with the date on which each stage was first passed.
-- Reads events(customer_id, event, happened_at). Events before the first contact, or out of order, don't count.
--   funnel check crm.duckdb --sql sql/events_to_stages.sql --entered contacted --stage opened --stage applied --stage bought
WITH contacted AS (
    SELECT customer_id, min(happened_at) AS contacted FROM events WHERE lower(event) = 'contacted' GROUP BY ALL
), opened AS (
    SELECT c.*, min(e.happened_at) AS opened
    FROM contacted c
    LEFT JOIN events e ON e.customer_id = c.customer_id AND lower(e.event) = 'opened' AND e.happened_at >= c.contacted
    GROUP BY ALL
), applied AS (
    SELECT o.*, min(e.happened_at) AS applied
    FROM opened o
    LEFT JOIN events e ON e.customer_id = o.customer_id AND lower(e.event) = 'applied' AND e.happened_at >= o.opened
    GROUP BY ALL
)
SELECT a.*, min(e.happened_at) AS bought
FROM applied a
LEFT JOIN events e ON e.customer_id = a.customer_id AND lower(e.event) = 'bought' AND e.happened_at >= a.applied
GROUP BY ALL
ORDER BY a.customer_id
