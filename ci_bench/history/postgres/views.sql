-- For Grafana and the like.

-- Every record, with typed columns. A value of the wrong type is unknown.
CREATE VIEW ci_bench_records AS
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

-- Each session once. This follows history/ledger.py, comparing two records at a time.
CREATE VIEW ci_bench_spend AS
WITH repeated AS (
    SELECT
        *,
        CASE WHEN run ? 'started_at' THEN date END AS started_at,
        coalesce(run ->> 'recorded_at', run ->> 'started_at', '') COLLATE "C" AS saved_at,
        run @> '{"notes": ["continued"]}' AS is_continued,
        id ~ '{RANDOM_ID}' AS has_a_random_id,
        ARRAY[round(coalesce(cost_usd, 0), 9), coalesce(total_tokens, 0)] AS size,
        ARRAY[series, coalesce(repository, ''), key] COLLATE "C" AS tie_break
    FROM ci_bench_records
    WHERE id IN (SELECT id FROM ci_bench_runs GROUP BY id HAVING count(*) > 1)
),
pairs AS (
    SELECT
        one.key,
        other.date,
        other.repository,
        nullif(other.series, 'default') AS series,
        other.pull_request,
        (other.size, one.saved_at, one.tie_break) > (one.size, other.saved_at, other.tie_break) AS is_fuller
    FROM repeated AS one
    JOIN repeated AS other USING (id)
    WHERE (one.has_a_random_id OR (one.repository <> other.repository) IS NOT TRUE) AND CASE
        WHEN one.is_continued AND other.is_continued THEN one.started_at IS NOT DISTINCT FROM other.started_at
        WHEN one.is_continued THEN other.saved_at > one.saved_at AND other.cost_usd >= one.cost_usd + (
            SELECT min(first.cost_usd) - 1e-9 FROM repeated AS first WHERE first.id = one.id AND NOT first.is_continued
        )
        WHEN other.is_continued THEN false
        -- Within one invocation, no kind of token ever falls.
        WHEN ARRAY[
            sign(one.input_tokens - other.input_tokens),
            sign(one.output_tokens - other.output_tokens),
            sign(one.cache_read_tokens - other.cache_read_tokens),
            sign(one.cache_write_tokens - other.cache_write_tokens)
        ]::int[] @> '{-1, 1}' THEN false
        WHEN one.started_at IS NULL OR other.started_at IS NULL
            THEN one.has_a_random_id OR (one.run_url <> other.run_url) IS NOT TRUE AND (
                (abs(extract(epoch FROM one.date - other.date)) > 6 * 3600) IS NOT TRUE
                OR (one.total_tokens > 0 AND one.total_tokens = other.total_tokens)
            )
        ELSE one.started_at = other.started_at OR (
            (one.run_url <> other.run_url) IS NOT TRUE
            AND 1000 * abs(extract(epoch FROM one.started_at - other.started_at))
                <= CASE WHEN one.started_at < other.started_at THEN one.duration_ms ELSE other.duration_ms END
        )
    END
),
kept AS (
    SELECT key, min(date) AS date, min(repository) AS repository, min(series) AS series, min(pull_request) AS pull_request
    FROM pairs
    GROUP BY key
    HAVING NOT bool_or(is_fuller)
)
SELECT
    id, date, repository, series, pull_request,
    task, agent, model, outcome, status, stopped_by, branch, commit, run_url, cost_usd, is_unpriced,
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, total_tokens, tool_calls, duration_ms, run
FROM ci_bench_records AS record
WHERE NOT EXISTS (SELECT FROM ci_bench_runs AS other WHERE other.id = record.id AND other.key <> record.key)
UNION ALL
SELECT
    id,
    kept.date,
    coalesce(repeated.repository, kept.repository),
    coalesce(nullif(repeated.series, 'default'), kept.series, 'default'),
    coalesce(repeated.pull_request, kept.pull_request),
    task, agent, model, outcome, status, stopped_by, branch, commit, run_url, cost_usd, is_unpriced,
    input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, total_tokens, tool_calls, duration_ms, run
FROM repeated JOIN kept USING (key);

-- Each session's cost, split among those of its models that have one. If none has, it goes to the main model.
CREATE VIEW ci_bench_spend_by_model AS
SELECT
    id, date, repository, series, pull_request,
    coalesce(part.model, spend.model) AS model,
    spend.cost_usd * coalesce(part.share, 1) AS cost_usd
FROM ci_bench_spend AS spend
LEFT JOIN LATERAL (
    SELECT key AS model, (value -> 'cost_usd')::numeric / sum((value -> 'cost_usd')::numeric) OVER () AS share
    FROM jsonb_each(CASE WHEN jsonb_typeof(run -> 'models') = 'object' THEN run -> 'models' END)
    WHERE value @? 'strict $.cost_usd ? (@.type() == "number" && @ > 0)'
) AS part ON true
