"""Code generation from fused areas to loop IR: lowering, schedules and vector maths."""
