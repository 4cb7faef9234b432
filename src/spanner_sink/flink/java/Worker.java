package spannersink;

import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

import java.io.BufferedReader;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/**
 * A Python process, and the frames that go to and from it. pipe.py describes them.
 *
 * <p>Threads of its own do the I/O, because a task blocked on a pipe could not be cancelled.
 */
final class Worker {
    static final ObjectMapper JSON = new ObjectMapper();
    static final byte COMMAND = 'C', DATA = 'D', SHARED_STATE = 'U', OWN_STATE = 'S';
    static final byte ANSWER = 'A', OUTPUT = 'O', METRICS = 'M', LOG = 'L', ERROR = 'E';
    private static final Logger LOGGER = LoggerFactory.getLogger(Worker.class);

    static final class Frame {
        final byte kind;
        final byte[] body;

        Frame(byte kind, byte[] body) {
            this.kind = kind;
            this.body = body;
        }

        String text() {
            return new String(body, StandardCharsets.UTF_8);
        }
    }

    private final Process process;
    private final String executable;
    private final Metrics metrics;
    private final BlockingQueue<Frame> outbox = new ArrayBlockingQueue<Frame>(2);
    private final BlockingQueue<Frame> inbox = new LinkedBlockingQueue<Frame>();
    private final Thread printer = new Pump(2);
    private volatile String lastPrinted = "";
    private volatile String failure;

    Worker(ProcessBuilder command, Metrics metrics) throws IOException {
        this.metrics = metrics;
        executable = (String) command.command().get(0);
        process = command.start();
        printer.start();
        new Pump(0).start();
        new Pump(1).start();
    }

    static ObjectNode command(String name) {
        return JSON.createObjectNode().put("command", name);
    }

    static JsonNode parse(String text) {
        try {
            return JSON.readTree(text);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Starts a worker for one question. */
    static JsonNode ask(ProcessBuilder command, JsonNode question) throws Exception {
        Worker worker = new Worker(command, null);
        try {
            worker.send(question);
            return parse(worker.receive(true).text());
        } finally {
            worker.kill();
        }
    }

    void send(JsonNode command) throws Exception {
        send(COMMAND, JSON.writeValueAsBytes(command));
    }

    /** Blocks while the worker is behind, which is how Spanner slows the job. */
    void send(byte kind, byte[] body) throws Exception {
        Frame frame = new Frame(kind, body);
        do {
            check();
        } while (!outbox.offer(frame, 50L, TimeUnit.MILLISECONDS));
    }

    boolean isIdle() {
        return outbox.isEmpty();
    }

    /** The next answer, output or state; without waiting, null if there is none. */
    Frame receive(boolean wait) throws Exception {
        while (true) {
            // Checked for first: a worker that has given its last answer may already have gone.
            boolean failed = failure != null;
            Frame frame = (Frame) inbox.poll(wait && !failed ? 50L : 0L, TimeUnit.MILLISECONDS);
            if (frame == null && failed) {
                check();
            }
            if (frame != null || !wait) {
                return frame;
            }
        }
    }

    private void check() throws IOException {
        if (failure != null) {
            throw new IOException(failure);
        }
    }

    void kill() {
        // By its handle, since Process would also wait to close a pipe that is being written.
        process.toHandle().destroyForcibly();
    }

    private void writeFrames() throws Exception {
        DataOutputStream pipe = new DataOutputStream(process.getOutputStream());
        while (process.isAlive()) {
            Frame frame = (Frame) outbox.poll(1L, TimeUnit.SECONDS);
            if (frame != null) {
                pipe.writeByte(frame.kind);
                pipe.writeInt(frame.body.length);
                pipe.write(frame.body);
                pipe.flush();
            }
        }
    }

    private void readFrames() throws Exception {
        String problem = null;
        DataInputStream pipe = new DataInputStream(process.getInputStream());
        try {
            while (problem == null) {
                byte kind = pipe.readByte();
                int length = pipe.readInt();
                if (length < 0 || "AOUSMLE".indexOf(kind) < 0) {
                    throw new IllegalStateException("Python printed something as it started");
                }
                Frame frame = new Frame(kind, new byte[length]);
                pipe.readFully(frame.body);
                if (kind == ERROR) {
                    problem = frame.text();
                } else if (kind == LOG) {
                    LOGGER.warn(frame.text());
                } else if (kind == METRICS) {
                    metrics.update(parse(frame.text()));
                } else {
                    inbox.add(frame);
                }
            }
        } catch (IOException ended) {
            printer.join(2000L);
            kill();
            problem =
                    "The Python worker ("
                            + executable
                            + ") ended with exit code "
                            + process.waitFor()
                            + ". It needs the spanner-sink package."
                            + lastPrinted;
        } catch (Throwable error) {
            problem = "Cannot read from the Python worker (" + executable + "): " + error;
        }
        failure = problem;
    }

    private void print() throws IOException {
        BufferedReader lines =
                new BufferedReader(
                        new InputStreamReader(process.getErrorStream(), StandardCharsets.UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            System.err.println(line);
            lastPrinted = " It last printed: " + line;
        }
    }

    /** Serves one of the process's standard streams. Java closes them when the process ends. */
    private final class Pump extends Thread {
        private final int stream;

        Pump(int stream) {
            super("Spanner worker pipe " + stream);
            this.stream = stream;
            setDaemon(true);
        }

        @Override
        public void run() {
            try {
                if (stream == 0) {
                    writeFrames();
                } else if (stream == 1) {
                    readFrames();
                } else {
                    print();
                }
            } catch (Exception error) {
                LOGGER.debug("A pipe to the worker closed", error); // readFrames reports why.
            }
        }
    }
}
