-- Adds up runs as history/sums.py does, for the usual run: it spent on one day, and either all of it has a price or none.
-- Any other row comes back whole, after the sums. One statement sees one state of the table.
WITH parsed AS MATERIALIZED (
    SELECT
        key, id, date, repository, series,
        -- jsonb refuses some escapes
        CASE WHEN strpos(run::text, '\u') = 0 THEN run::jsonb END AS j,
        -- In version 1, the ledger has yet to be applied.
        id IN (
            SELECT id FROM ci_bench_runs WHERE (SELECT max(version) FROM ci_bench_schema) < 2 GROUP BY id HAVING count(*) > 1
        ) AS is_repeated
    FROM ci_bench_runs
    WHERE NOT starts_with(key, 'replaced:')
        AND date < %(end)s AND (date >= %(start)s OR date = 'epoch' OR strpos(run::text, '"cost_by_day"') > 0)
        AND (%(repository)s = '' OR repository IN ('', %(repository)s))
),
sorted AS MATERIALIZED (
    SELECT *, coalesce(
        NOT is_repeated AND date <> 'epoch' AND j ? 'id' AND j -> 'schema' = '1' AND NOT j ? 'cost_by_day'
        AND coalesce(j -> 'pull_request', '0') BETWEEN '0' AND '1e15'
        AND jsonb_typeof(coalesce(j -> 'models', '{}')) = 'object'
        AND coalesce(j ->> 'outcome', 'ok') = ANY(%(outcomes)s) AND jsonb_typeof(coalesce(j -> 'passed', 'true')) = 'boolean'
        AND CASE
            WHEN j ? 'cost_usd' THEN j -> 'cost_usd' BETWEEN '1e-9' AND '1e9'
                AND NOT j @? '$.models.* ? (!exists(@.cost_usd ? (@ >= 1e-9 && @ <= 1e9)))'
            ELSE NOT j ? 'known_cost_usd' AND NOT j @? '$.models.*.cost_usd'
        END,
        false
    ) AS is_usual
    FROM parsed
),
runs AS (
    SELECT
        (date AT TIME ZONE 'UTC')::date AS day,
        repository,
        series,
        CASE WHEN %(by_pull_request)s THEN nullif((j -> 'pull_request')::bigint, 0) END AS pull_request,
        CASE WHEN %(by_task)s THEN nullif(j ->> 'task', '') END AS task,
        CASE WHEN %(by_result)s THEN j ->> 'outcome' END AS outcome,
        CASE WHEN %(by_result)s THEN (j ->> 'passed')::boolean END AS passed,
        coalesce(round((j ->> 'cost_usd')::float8 * 1e9::float8)::bigint, 0) AS nanos,
        NOT j ? 'cost_usd' AS is_unpriced,
        (j ->> 'outcome' IN ('error', 'incomplete') AND NOT j ? 'stopped_by') OR j -> 'notes' ?| %(missing_spend)s
            AS is_lower_bound,
        CASE WHEN %(by_model)s THEN coalesce(
            nullif(j -> 'models', '{}'), jsonb_build_object(coalesce(nullif(j ->> 'model', ''), %(unknown_model)s), NULL)
        ) END AS models
    FROM sorted
    WHERE is_usual
)
SELECT day, repository, series, pull_request, task, outcome, passed, NULL AS model, count(*), sum(nanos),
    count(*) FILTER (WHERE is_unpriced), count(*) FILTER (WHERE is_lower_bound AND NOT is_unpriced), max(nanos), NULL, NULL
FROM runs
GROUP BY day, repository, series, pull_request, task, outcome, passed
UNION ALL
SELECT day, repository, series, pull_request, task, outcome, passed, model, count(*), sum(share),
    count(*) FILTER (WHERE is_unpriced), 0, 0, NULL, NULL
FROM runs, LATERAL (
    SELECT model, div(nanos * sum(weight) OVER so_far, sum(weight) OVER ())
        - div(nanos * (sum(weight) OVER so_far - weight), sum(weight) OVER ()) AS share
    FROM (
        SELECT key AS model, coalesce(round((value ->> 'cost_usd')::float8 * 1e9::float8)::bigint, 1) AS weight
        FROM jsonb_each(models)
    ) AS weights
    WINDOW so_far AS (ORDER BY model COLLATE "C")
) AS shares
WHERE %(by_model)s
GROUP BY day, repository, series, pull_request, task, outcome, passed, model
UNION ALL
SELECT NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, key, run::text
FROM ci_bench_runs
WHERE key IN (
    SELECT key FROM sorted WHERE NOT is_usual
    UNION
    SELECT key FROM ci_bench_runs WHERE id IN (SELECT id FROM sorted WHERE is_repeated) AND NOT starts_with(key, 'replaced:')
)
