"""Sizes beyond which input is refused. Each is far above real use; docs/security.md lists them."""

MIB = 2**20

FILE_BYTES = 4096 * MIB  # also the total unpacked size of an archive
UNPACKED_WEIGHT = 512 * MIB  # of a packed file's content; see `parsing.archives.Allowance`
UNPACKED_RATIO = 2000  # times its packed size, if that is more
RECORD_WEIGHT = 128 * MIB  # of what is held whole: a line, a document, CSV or protobuf
RECORD_RATIO = 500
LINE_WEIGHT = 400  # a line takes far longer to read than a value
VALUE_BYTES = 50  # what a parsed value takes, beyond its text
ARCHIVED_FILES = 20_000  # folders and links count too
MEMBER_NAME_CHARS = 1024
PACKING_DEPTH = 4  # enough for a compressed file in a .tar.gz in a zip
FOLDER_DEPTH = 200
DOCUMENT_CHARS = 256 * MIB  # an indented JSON object, a CSV file or protobuf is held whole, while JSONL is streamed
LINE_CHARS = 64 * MIB
DAMAGED_RECORDS = 500  # within one long line or document
RUN_INPUT_CHARS = MIB
THRESHOLDS_BYTES = MIB // 4
TRIAL_TEXT_BYTES = 120_000  # Linux passes at most 128 KiB in one variable or argument
THRESHOLDS_FILES = 10  # in one chain of `extends`
SETUP_FILE_BYTES = MIB  # the most that GitHub's API returns inline
INSTRUCTION_FILES = 60  # each is a request to that API
CALL_DEPTH = 10  # of local actions and reusable workflows, as on GitHub
WORKFLOW_CALLS = 500  # of those, from one workflow
FILLED_INPUT_CHARS = 4 * MIB  # that those calls pass on
YAML_DEPTH = 20
YAML_NODES = 100_000  # with every alias expanded
DOWNLOAD_BYTES = 512 * MIB  # a job's log, or an artifact before unpacking
UNNAMED_ARTIFACT_BYTES = 20 * MIB  # of an artifact that is tried only because of its name
LOGGED_RECORD_CHARS = 16 * MIB
LOGGED_RUNS = 200  # in one job's log
LOGGED_STEPS = 5_000
NUMBER = 10**15
NAME_CHARS = 300
BREAKDOWN_ENTRIES = 12
LOADED_NAMES = 60  # of tools, and of MCP servers
