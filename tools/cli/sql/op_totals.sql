-- The time in each op type, over all processes.
SELECT
    run,
    op_type,
    count(*) AS count,
    sum(duration_ns) AS total_ns,
    sum(self_ns) AS self_ns,
    max(duration_ns) AS max_ns
FROM spans
WHERE kind IN ('activity', 'annotation') AND status = 'complete'
GROUP BY run, op_type
ORDER BY total_ns DESC, run, op_type;
