package spannersink;

import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;

import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Iterator;
import java.util.Map;

/** Finds the Python that runs a worker. */
final class Python {
    /** What jar.py recorded: the connector's identifier, and the Python that built the jar. */
    static final JsonNode BUILD = readBuild();

    private Python() {}

    static ProcessBuilder onClient(ReadableConfig config) {
        return command(setting(config, "python.client.executable"), true);
    }

    static ProcessBuilder onTaskManager(ReadableConfig config) {
        return command(setting(config, "python.executable"), false);
    }

    static boolean hasFiles(ReadableConfig config) {
        boolean any = false;
        for (String key : new String[] {"files", "archives", "requirements", "pythonpath"}) {
            any |= setting(config, "python." + key) != null;
        }
        return any;
    }

    static String setting(ReadableConfig config, String key) {
        return (String) config.get(ConfigOptions.key(key).stringType().noDefaultValue());
    }

    private static ProcessBuilder command(String configured, boolean client) {
        // A PyFlink program describes its process to its own JVM, which also runs its local jobs.
        JsonNode program = Worker.parse(System.getProperty("spanner-sink.program", "{}"));
        String executable = client && program.has("python") ? null : configured;
        if (executable == null) {
            String usual = (program.has("python") ? program : BUILD).required("python").asText();
            executable = new File(usual).canExecute() ? usual : "python3";
        }
        ProcessBuilder command =
                new ProcessBuilder(new String[] {executable, "-m", "spanner_sink.flink.worker"});
        if (program.has("environment")) {
            Map<String, String> environment = command.environment();
            environment.clear();
            for (Iterator<String> names = program.required("environment").fieldNames();
                    names.hasNext(); ) {
                String name = (String) names.next();
                environment.put(name, program.required("environment").required(name).asText());
            }
            if (executable.equals(program.required("python").asText())) {
                environment.put("PYTHONPATH", program.required("path").asText());
            }
            File directory = new File(program.required("directory").asText());
            command.directory(directory.isDirectory() ? directory : (File) null);
        }
        return command;
    }

    private static JsonNode readBuild() {
        try {
            return Worker.JSON.readTree(Python.class.getResourceAsStream("build.json"));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
