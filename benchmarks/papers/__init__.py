"""The experiments of Stibor (2008) and Levasseur et al. (2005), with batch and online learners."""
