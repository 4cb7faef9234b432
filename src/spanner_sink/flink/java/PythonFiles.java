package spannersink;

import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.python.env.PythonDependencyInfo;
import org.apache.flink.python.env.process.ProcessPythonEnvironmentManager;
import org.apache.flink.python.util.PythonConfigUtil;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

import java.io.File;
import java.util.List;
import java.util.Map;

/**
 * Gives a worker the job's Python files, archives and requirements, as PyFlink gives them to its
 * own. Only jobs that have some load this class, so the others need no flink-python jar.
 */
final class PythonFiles {
    private final ProcessPythonEnvironmentManager manager;

    /** Registers the files for shipping, and returns the settings by which to find them again. */
    static Configuration ship(StreamExecutionEnvironment env) throws Exception {
        PythonConfigUtil.configPythonOperator(env);
        return PythonConfigUtil.extractPythonConfiguration(env.getConfiguration());
    }

    /** Unpacks the files and points the command at them. */
    PythonFiles(Configuration config, RuntimeContext task, String[] scratch, ProcessBuilder command)
            throws Exception {
        Map<String, String> environment = command.environment();
        PythonDependencyInfo files =
                PythonDependencyInfo.create(config, task.getDistributedCache());
        manager =
                new ProcessPythonEnvironmentManager(
                        files, scratch, environment, task.getJobInfo().getJobId());
        manager.open();
        environment.putAll(manager.getPythonEnv());
        String archives = (String) environment.get("_PYTHON_WORKING_DIR");
        if (archives != null) {
            command.directory(new File(archives));
            List<String> words = command.command();
            File unpacked = new File(archives, (String) words.get(0));
            if (unpacked.isFile()) {
                words.set(0, unpacked.getPath());
            }
        }
    }

    void close() throws Exception {
        manager.close();
    }
}
