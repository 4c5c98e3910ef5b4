-- For Grafana and the like.

-- Every record, even a replaced one, with typed columns. A value of the wrong type is unknown.
CREATE OR REPLACE VIEW ci_bench_records AS
SELECT
    key,
    id,
    nullif(date, 'epoch') AS date,
    nullif(repository, '') AS repository,
    coalesce(nullif(series, ''), 'default') AS series,
    j ->> 'task' AS task,
    j ->> 'agent' AS agent,
    j ->> 'model' AS model,
    j ->> 'outcome' AS outcome,
    j ->> 'status' AS status,
    j ->> 'stopped_by' AS stopped_by,
    j ->> 'branch' AS branch,
    j ->> 'commit' AS commit,
    j ->> 'run_url' AS run_url,
    jsonb_path_query_first(j, '$.pull_request ? (@ >= 1 && @ <= 1e15)')::bigint AS pull_request,
    coalesce(
        price.whole,
        jsonb_path_query_first(j, '$.known_cost_usd ? (@ > 0)')::numeric,
        (SELECT sum(usd::numeric) FROM jsonb_path_query(j, '$.models.*.cost_usd ? (@ > 0)') AS usd)
    ) AS cost_usd,
    price.whole IS NULL AS is_unpriced,
    jsonb_path_query_first(j, '$.input_tokens ? (@ >= 0 && @ <= 1e15)')::bigint AS input_tokens,
    jsonb_path_query_first(j, '$.output_tokens ? (@ >= 0 && @ <= 1e15)')::bigint AS output_tokens,
    jsonb_path_query_first(j, '$.cache_read_tokens ? (@ >= 0 && @ <= 1e15)')::bigint AS cache_read_tokens,
    jsonb_path_query_first(j, '$.cache_write_tokens ? (@ >= 0 && @ <= 1e15)')::bigint AS cache_write_tokens,
    jsonb_path_query_first(j, '$.total_tokens ? (@ >= 0 && @ <= 1e15)')::bigint AS total_tokens,
    jsonb_path_query_first(j, '$.tool_calls ? (@ >= 0 && @ <= 1e15)')::bigint AS tool_calls,
    jsonb_path_query_first(j, '$.duration_ms ? (@ >= 0 && @ <= 1e15)')::bigint AS duration_ms,
    j AS run
FROM ci_bench_runs,
    -- jsonb takes no NUL and no half of an emoji. OFFSET 0 has each row parsed only once.
    LATERAL (
        SELECT regexp_replace(run::text, '\\u(0000|d[89a-f]..)', '\\u003f', 'gi')::jsonb AS j OFFSET 0
    ) AS parsed,
    LATERAL (
        SELECT CASE
            WHEN j @? '$.cost_usd ? (@ >= 1e-9)' THEN jsonb_path_query_first(j, '$.cost_usd ? (@ >= 1e-9)')::numeric
            WHEN j @> '{"cost_usd": 0, "outcome": "error"}' AND NOT j @? '$.total_tokens ? (@ > 0)' THEN 0
        END AS whole
    ) AS price
WHERE j ? 'id' AND jsonb_typeof(j) = 'object';

-- Each run, with a row for each day on which it spent. The run and its other figures count in the first row only.
CREATE OR REPLACE VIEW ci_bench_spend AS
SELECT
    id,
    CASE WHEN is_first THEN date ELSE part.day::timestamp AT TIME ZONE 'UTC' END AS date,
    repository, series, pull_request, task, agent, model, outcome, status, stopped_by, branch, commit, run_url,
    CASE WHEN part.share IS NULL THEN cost_usd ELSE round(cost_usd * part.share, 12) END AS cost_usd,
    is_unpriced AND is_first AS is_unpriced,
    CASE WHEN is_first THEN input_tokens END AS input_tokens,
    CASE WHEN is_first THEN output_tokens END AS output_tokens,
    CASE WHEN is_first THEN cache_read_tokens END AS cache_read_tokens,
    CASE WHEN is_first THEN cache_write_tokens END AS cache_write_tokens,
    CASE WHEN is_first THEN total_tokens END AS total_tokens,
    CASE WHEN is_first THEN tool_calls END AS tool_calls,
    CASE WHEN is_first THEN duration_ms END AS duration_ms,
    run,
    is_first::int AS runs
FROM ci_bench_records AS record
CROSS JOIN LATERAL (SELECT (date AT TIME ZONE 'UTC')::date AS first_day) AS start
LEFT JOIN LATERAL (
    SELECT day, sum(usd) / sum(sum(usd)) OVER () AS share
    FROM (
        -- No day is after the run's end. A cast of a damaged date or cost would fail the whole query.
        SELECT greatest(first_day, min((ymd[1] || '-01')::date + ymd[2]::int - 1)), value::numeric
        FROM jsonb_each(run -> 'cost_by_day') AS spent,
            unnest(ARRAY[spent.key, run ->> 'ended_at']) AS latest,
            regexp_match(latest, '^([12][0-9]{3}-(?:0[1-9]|1[0-2]))-([0-3][0-9])') AS ymd
        WHERE value @? 'strict $ ? (@ > 0)'
        GROUP BY spent.key, value
        UNION ALL
        SELECT first_day, 0
    ) AS days (day, usd)
    WHERE run ? 'ended_at' AND run @? 'strict $.cost_by_day.* ? (@ > 0)'
    GROUP BY day
) AS part ON true
CROSS JOIN LATERAL (SELECT coalesce(part.day = first_day, true) AS is_first) AS kind
WHERE NOT starts_with(record.key, 'replaced:');

-- The same, split among a run's models by their costs. Those without a cost share the rest, by their tokens.
CREATE OR REPLACE VIEW ci_bench_spend_by_model AS
SELECT
    id, date, repository, series, pull_request,
    coalesce(part.model, spend.model) AS model,
    CASE WHEN part.model IS NULL THEN spend.cost_usd ELSE spend.cost_usd * part.share END AS cost_usd
FROM ci_bench_spend AS spend
LEFT JOIN LATERAL (
    SELECT model, nullif(weight, 0) / sum(weight) OVER () AS share
    FROM (
        SELECT model, coalesce(
            usd,
            greatest(0, whole - coalesce(sum(usd) OVER (), 0)) * tokens / sum(tokens) FILTER (WHERE usd IS NULL) OVER ()
        ) AS weight
        FROM jsonb_each(CASE WHEN jsonb_typeof(run -> 'models') = 'object' THEN run -> 'models' END) AS used (model, use),
            LATERAL (
                SELECT
                    jsonb_path_query_first(use, '$.cost_usd ? (@ > 0)')::numeric AS usd,
                    coalesce(jsonb_path_query_first(use, '$.total_tokens ? (@ > 0)')::numeric, 1) AS tokens,
                    coalesce(
                        jsonb_path_query_first(run, '$.cost_usd ? (@ > 0)'),
                        jsonb_path_query_first(run, '$.known_cost_usd ? (@ > 0)')
                    )::numeric AS whole
            ) AS figures
    ) AS weights
) AS part ON true
