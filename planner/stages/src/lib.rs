//! A logical plan to a job: orders joins and cuts the plan into stages.
