"""The shuffle that counting, joins and the summary use on threads and on workers."""
