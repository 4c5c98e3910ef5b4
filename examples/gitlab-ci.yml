# Set the masked variable CI_BENCH_BASELINE to the history, such as
# git+https://oauth2:TOKEN@gitlab.example.com/team/history.git#ci-bench-data
review:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  script:
    - pip install "git+https://github.com/OWNER/ci-bench@v1"
    - ./run-agent.sh >session.jsonl || true # the gate reports an agent that failed
    - >
      ci-bench check session.jsonl --save --junit ci-bench.xml --series review
      --repository "$CI_PROJECT_PATH" --pull-request "$CI_MERGE_REQUEST_IID" --run-url "$CI_PIPELINE_URL"
  artifacts:
    when: always
    reports:
      junit: ci-bench.xml
