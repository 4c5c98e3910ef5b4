"""Results as text. Every sentence of a report is made here, and each output format has a module of its own."""
