# Set the masked variable CI_BENCH_BASELINE to the history, such as
# git+https://oauth2:TOKEN@gitlab.example.com/team/history.git#ci-bench-data
review:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # --diff needs the base commit
  script:
    - pip install "git+https://github.com/OWNER/ci-bench@v1"
    - ./run-agent.sh >session.jsonl || true # the gate reports an agent that failed
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA} # a merged-results pipeline sets the first
    - >
      ci-bench check session.jsonl --save --junit ci-bench.xml --series review --diff "$base..$CI_COMMIT_SHA"
      --repository "$CI_PROJECT_PATH" --pull-request "$CI_MERGE_REQUEST_IID" --run-url "$CI_PIPELINE_URL"
  artifacts:
    when: always
    reports:
      junit: ci-bench.xml
