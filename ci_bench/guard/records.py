# HANDOVER: delete this file.
from ci_bench.reading.guard_records import new_record_path as new_record_path
from ci_bench.reading.guard_records import write_record as write_record
