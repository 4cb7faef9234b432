package spannersink;

import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.catalog.Catalog;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.factories.CatalogFactory;
import org.apache.flink.table.factories.DynamicTableFactory;
import org.apache.flink.table.factories.DynamicTableSinkFactory;

import java.util.Collections;
import java.util.Set;

/** The connector and the catalog. It declares no options, because Python checks them. */
public final class SpannerFactory implements DynamicTableSinkFactory, CatalogFactory {
    @Override
    public String factoryIdentifier() {
        return Python.BUILD.required("identifier").asText();
    }

    @Override
    public Set<ConfigOption<?>> requiredOptions() {
        return Collections.emptySet();
    }

    @Override
    public Set<ConfigOption<?>> optionalOptions() {
        return Collections.emptySet();
    }

    @Override
    public DynamicTableSink createDynamicTableSink(DynamicTableFactory.Context context) {
        return new SpannerTableSink(context);
    }

    @Override
    public Catalog createCatalog(CatalogFactory.Context context) {
        return new SpannerCatalog(
                context.getName(), context.getOptions(), context.getConfiguration());
    }
}
