# pip install 'pydantic-ai-slim[anthropic]' opentelemetry-sdk opentelemetry-exporter-otlp-json-file
from opentelemetry import trace
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter("telemetry.jsonl")))
trace.set_tracer_provider(provider)
Agent.instrument_all()

print(Agent("anthropic:claude-sonnet-4-6").run_sync("Say what a cost gate is.").output)
