-- A CRM's status column as stages: 1 passed, 0 failed, empty not yet known. A status that is not listed stops the job.
-- Reads leads(status, ...).
--   funnel fit crm.duckdb --sql sql/status_to_stages.sql --empty open --stage qualified --stage proposed --stage won
WITH meanings(status, qualified, proposed, won) AS (
    VALUES
        ('new', NULL, NULL, NULL),
        ('disqualified', 0, NULL, NULL),
        ('qualified', 1, NULL, NULL),
        ('no proposal', 1, 0, NULL),
        ('proposal sent', 1, 1, NULL),
        ('lost', 1, 1, 0),
        ('won', 1, 1, 1)
)
SELECT
    l.* EXCLUDE (status),
    CASE WHEN m.status IS NULL THEN error(concat('Unknown status: ', l.status)) ELSE m.qualified END AS qualified,
    m.proposed,
    m.won
FROM leads l
LEFT JOIN meanings m ON m.status = lower(trim(l.status))
ORDER BY ALL
