package spannersink;

import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.catalog.CatalogBaseTable;
import org.apache.flink.table.catalog.CatalogDatabase;
import org.apache.flink.table.catalog.CatalogDatabaseImpl;
import org.apache.flink.table.catalog.CatalogTable;
import org.apache.flink.table.catalog.GenericInMemoryCatalog;
import org.apache.flink.table.catalog.ObjectPath;
import org.apache.flink.table.catalog.ResolvedCatalogTable;
import org.apache.flink.table.catalog.exceptions.CatalogException;
import org.apache.flink.table.catalog.exceptions.TableAlreadyExistException;
import org.apache.flink.table.catalog.exceptions.TableNotExistException;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A Spanner database's tables, as catalog.py answers for them. Functions stay in memory. */
final class SpannerCatalog extends GenericInMemoryCatalog {
    private final Map<String, String> options;
    private final ReadableConfig config;

    /** As declared, since Spanner's types would not take a ROW, say, from CREATE TABLE AS. */
    private final Map<ObjectPath, Schema> created = new HashMap<ObjectPath, Schema>();

    private Worker worker;

    SpannerCatalog(String name, Map<String, String> options, ReadableConfig config) {
        super(name, (String) options.getOrDefault("database", "default"));
        this.options = options;
        this.config = config;
    }

    private synchronized JsonNode ask(ObjectNode question) {
        try {
            if (worker == null) {
                worker = new Worker(Python.onClient(config), null);
            }
            worker.send(question.putPOJO("catalog", options));
            return Worker.parse(worker.receive(true).text());
        } catch (Exception error) {
            close();
            throw new CatalogException(error.getMessage());
        }
    }

    private static ObjectNode about(ObjectPath path, ObjectNode question) {
        return question.put("database", path.getDatabaseName()).put("table", path.getObjectName());
    }

    private static List<String> texts(JsonNode array) {
        List<String> texts = new ArrayList<String>();
        for (int at = 0; at < array.size(); at++) {
            texts.add(array.required(at).asText());
        }
        return texts;
    }

    @Override
    public void open() {
        listDatabases();
    }

    @Override
    public synchronized void close() {
        if (worker != null) {
            worker.kill();
            worker = null;
        }
    }

    @Override
    public List<String> listDatabases() {
        return texts(ask(Worker.command("list_databases")));
    }

    @Override
    public boolean databaseExists(String name) {
        return name.equals(getDefaultDatabase()) || listDatabases().contains(name);
    }

    @Override
    public CatalogDatabase getDatabase(String name) {
        return new CatalogDatabaseImpl(new HashMap<String, String>(), null);
    }

    @Override
    public List<String> listTables(String database) {
        return texts(ask(Worker.command("list_tables").put("database", database)));
    }

    @Override
    public boolean tableExists(ObjectPath path) {
        return !ask(about(path, Worker.command("get_table"))).isNull();
    }

    @Override
    @SuppressWarnings("unchecked")
    public CatalogBaseTable getTable(ObjectPath path) throws TableNotExistException {
        JsonNode table = ask(about(path, Worker.command("get_table")));
        if (table.isNull()) {
            throw new TableNotExistException(getName(), path);
        }
        Schema.Builder schema = Schema.newBuilder();
        JsonNode columns = table.required("columns");
        for (int at = 0; at < columns.size(); at++) {
            schema.column(
                    columns.required(at).required(0).asText(),
                    columns.required(at).required(1).asText());
        }
        if (table.required("key").size() > 0) {
            schema.primaryKey(texts(table.required("key")));
        }
        Map<String, String> settings =
                (Map<String, String>)
                        Worker.JSON.convertValue(table.required("options"), Map.class);
        settings.put("connector", Python.BUILD.required("identifier").asText());
        return CatalogTable.newBuilder()
                .schema((Schema) created.getOrDefault(path, schema.build()))
                .options(settings)
                .build();
    }

    @Override
    public void createTable(ObjectPath path, CatalogBaseTable table, boolean ifNotExists)
            throws TableAlreadyExistException {
        if (!(table instanceof ResolvedCatalogTable)) {
            throw refusal("hold a view; make it TEMPORARY");
        }
        ObjectNode question =
                SpannerTableSink.describe("create_table", (ResolvedCatalogTable) table);
        if (ask(about(path, question)).asBoolean()) {
            created.put(path, table.getUnresolvedSchema());
        } else if (!ifNotExists) {
            throw new TableAlreadyExistException(getName(), path);
        }
    }

    @Override
    public void dropTable(ObjectPath path, boolean ifExists) {
        throw refusal("drop a table");
    }

    @Override
    public void renameTable(ObjectPath path, String name, boolean ifExists) {
        throw refusal("rename a table");
    }

    @Override
    public void alterTable(ObjectPath path, CatalogBaseTable table, boolean ifExists) {
        throw refusal("alter a table");
    }

    @Override
    public void createDatabase(String name, CatalogDatabase database, boolean ifNotExists) {
        throw refusal("create a database");
    }

    @Override
    public void dropDatabase(String name, boolean ifExists, boolean cascade) {
        throw refusal("drop a database");
    }

    private static CatalogException refusal(String action) {
        return new CatalogException("The Spanner catalog does not " + action);
    }
}
