-- How a list did: for each tenth by score, the expected and actual rate, and the lift. Tied scores share a decile.
-- Reads scores(customer_id, score) and sales(customer_id), which has a row for each purchase since the list was made.
WITH ranked AS (
    SELECT
        score,
        1 + 10 * (rank() OVER (ORDER BY score DESC) - 1) // count(*) OVER () AS decile,
        CAST(EXISTS (FROM sales WHERE sales.customer_id = scores.customer_id) AS INTEGER) AS bought
    FROM scores
)
SELECT
    decile,
    count(*) AS customers,
    avg(score) AS expected,
    avg(bought) AS actual,
    avg(bought) / (SELECT nullif(avg(bought), 0) FROM ranked) AS lift
FROM ranked
GROUP BY decile
ORDER BY decile
