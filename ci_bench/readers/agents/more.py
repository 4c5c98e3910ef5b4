from ci_bench.readers.format import Format

FORMATS: tuple[Format, ...] = ()
