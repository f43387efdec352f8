-- The twenty slowest steps. A step lasts as long as it does in its slowest process.
-- An id that repeats in a process is left out, since nothing says which occurrences belong together.
SELECT
    run,
    session,
    step,
    max(duration_ns) AS duration_ns,
    max_by(rank, duration_ns) AS slowest_rank,
    count(*) AS processes,
    bool_or(incomplete) AS incomplete
FROM steps
GROUP BY run, session, step
HAVING count(*) = count(DISTINCT process)
ORDER BY max(duration_ns) DESC, run, session, step
LIMIT 20;
