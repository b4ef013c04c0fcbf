"""A simulated web for timing and scoring favicon crawlers. See docs/performance.md."""
