-- The ranks that others wait for.
-- The ranks of a collective leave it together, so the one that spent least time in it came last. Only
-- durations are compared, so the hosts' clocks need not agree.
WITH parts AS (
    SELECT
        run, attempt, host, rank, group_name, seq,
        row_number() OVER in_turn AS lateness_order,
        (lead(duration_ns) OVER in_turn) - duration_ns AS behind_ns
    FROM collectives
    WHERE status = 'complete'
    WINDOW in_turn AS (PARTITION BY run, attempt, group_name, seq ORDER BY duration_ns, group_rank)
),
-- Those of which each rank's part is there, once.
whole AS (
    SELECT run, attempt, group_name, seq
    FROM collectives
    WHERE status = 'complete'
    GROUP BY run, attempt, group_name, seq
    HAVING count(*) > 1 AND count(*) = coalesce(max(group_size), count(*))
        AND count(*) = count(DISTINCT coalesce(CAST(group_rank AS STRING), process))
)
SELECT run, host, rank, count(*) AS times_last, sum(behind_ns) AS delay_ns
FROM parts JOIN whole USING (run, attempt, group_name, seq)
WHERE lateness_order = 1
GROUP BY run, host, rank
ORDER BY delay_ns DESC, run, host, rank;
