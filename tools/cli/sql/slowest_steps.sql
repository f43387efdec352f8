-- The twenty slowest steps. A step lasts as long as it does in its slowest process.
-- An id that repeats in a thread is left out, since nothing says which occurrences belong together.
WITH whole AS (
    SELECT
        run,
        attempt,
        session,
        step,
        max(duration_ns) AS duration_ns,
        max_by(rank, duration_ns) AS slowest_rank,
        count(DISTINCT process) AS processes,
        count(DISTINCT concat(process, '/', thread)) AS threads,
        count(*) AS occurrences,
        bool_or(incomplete) AS incomplete
    FROM steps
    WHERE role = 'holder'
    GROUP BY run, attempt, session, step
)
SELECT run, attempt, session, step, duration_ns, slowest_rank, processes, incomplete
FROM whole
WHERE occurrences = threads
ORDER BY duration_ns DESC, run, attempt, session, step
LIMIT 20;
