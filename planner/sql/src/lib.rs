//! SQL text to a bound and rewritten logical plan.
