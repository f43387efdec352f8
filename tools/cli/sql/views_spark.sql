-- Views of the exported tables. First run: SET tables = FOLDER
-- Spark would otherwise read a host named 007 as the number 7.
SET spark.sql.sources.partitionColumnTypeInference.enabled = false;
CREATE OR REPLACE TEMPORARY VIEW spans USING parquet OPTIONS (path '${tables}/spans');
CREATE OR REPLACE TEMPORARY VIEW steps USING parquet OPTIONS (path '${tables}/steps');
CREATE OR REPLACE TEMPORARY VIEW transfers USING parquet OPTIONS (path '${tables}/transfers');
CREATE OR REPLACE TEMPORARY VIEW collectives USING parquet OPTIONS (path '${tables}/collectives');
CREATE OR REPLACE TEMPORARY VIEW counters USING parquet OPTIONS (path '${tables}/counters');
CREATE OR REPLACE TEMPORARY VIEW gaps USING parquet OPTIONS (path '${tables}/gaps');
CREATE OR REPLACE TEMPORARY VIEW processes USING parquet OPTIONS (path '${tables}/processes');
