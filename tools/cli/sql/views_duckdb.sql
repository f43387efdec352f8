-- Views of the exported tables. First run: SET VARIABLE tables = 'FOLDER'
CREATE OR REPLACE TEMPORARY MACRO steptrace_table(name) AS TABLE
SELECT * FROM read_parquet(
    getvariable('tables') || '/' || name || '/*/*/*.parquet',
    hive_partitioning = true,
    hive_types = {'run': VARCHAR, 'host': VARCHAR}
);
CREATE OR REPLACE TEMPORARY VIEW spans AS SELECT * FROM steptrace_table('spans');
CREATE OR REPLACE TEMPORARY VIEW steps AS SELECT * FROM steptrace_table('steps');
CREATE OR REPLACE TEMPORARY VIEW transfers AS SELECT * FROM steptrace_table('transfers');
CREATE OR REPLACE TEMPORARY VIEW collectives AS SELECT * FROM steptrace_table('collectives');
CREATE OR REPLACE TEMPORARY VIEW counters AS SELECT * FROM steptrace_table('counters');
CREATE OR REPLACE TEMPORARY VIEW gaps AS SELECT * FROM steptrace_table('gaps');
CREATE OR REPLACE TEMPORARY VIEW processes AS SELECT * FROM steptrace_table('processes');
