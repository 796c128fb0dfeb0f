"""Works out what holds a job back, without changing the job."""
