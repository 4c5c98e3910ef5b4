# Set the CI/CD variable CI_BENCH_BASELINE to the history, masked but not protected, such as
# git+https://oauth2:TOKEN@gitlab.example.com/team/history.git
#
# To accept an increase, add the label ci-bench-accept and run a new pipeline.
review:
  image: python:3.13
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # --diff needs the commit where the branches diverged
  script:
    # Without a history, there is nothing to compare with, and every run would pass.
    - |
      if [ -z "${CI_BENCH_BASELINE:-}" ]; then
        echo "CI_BENCH_BASELINE is not set. Add it under Settings > CI/CD > Variables, and untick 'Protect variable'." >&2
        echo "For a merge request from a fork, run the pipeline in the parent project." >&2
        exit 2
      fi
    - pip install "git+https://github.com/OWNER/ci-bench@v1"
    # The target branch's thresholds apply, so that a merge request cannot loosen them.
    - git fetch --quiet origin "refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - target=$(git rev-parse FETCH_HEAD)
    # Your script, which posts the review and prints the session. It is not given the history's token.
    - env -u CI_BENCH_BASELINE ./run-agent.sh >session.jsonl || true # the gate reports an agent that failed
    # A fork's run stays out of the history.
    - |
      options=
      if [ "$CI_MERGE_REQUEST_SOURCE_PROJECT_ID" = "$CI_MERGE_REQUEST_PROJECT_ID" ]; then options=--save; fi
      case ",${CI_MERGE_REQUEST_LABELS:-}," in *,ci-bench-accept,*) options="$options --accept" ;; esac
    - >
      ci-bench check session.jsonl $options --series review --junit ci-bench.xml
      --thresholds-ref "$target" --diff "$target..$CI_COMMIT_SHA"
      --repository "$CI_MERGE_REQUEST_PROJECT_PATH" --pull-request "$CI_MERGE_REQUEST_IID" --run-url "$CI_PIPELINE_URL"
  artifacts:
    when: always
    reports:
      junit: ci-bench.xml
