"""DataFrame in, DataFrame out. No RDD, JVM call or session setting: it runs on Connect."""
