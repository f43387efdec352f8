// Continues a prompt with an unmodified llama.cpp. Each evaluation is a step, and each node of ggml's graph an op.
#include <llama-cpp.h>
#include <steptrace.hpp>

#include <algorithm>
#include <charconv>
#include <iostream>
#include <iterator>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace {

steptrace::DataType data_type(ggml_type type) {
    switch (type) {
    case GGML_TYPE_F32:
        return steptrace::DataType::F32;
    case GGML_TYPE_F16:
        return steptrace::DataType::F16;
    case GGML_TYPE_BF16:
        return steptrace::DataType::BF16;
    case GGML_TYPE_I32:
        return steptrace::DataType::I32;
    case GGML_TYPE_I64:
        return steptrace::DataType::I64;
    default:
        return steptrace::DataType::Unknown;
    }
}

/// Records the nodes that ggml's scheduler runs.
class NodeRecorder {
public:
    /// The scheduler asks before each node. If the answer is yes, it runs that node alone and calls again.
    static bool callback(ggml_tensor* node, bool is_asking, void* user) {
        auto& recorder = *static_cast<NodeRecorder*>(user);
        if (is_asking) return recorder.begin(*node);
        recorder.running_.end();
        return true;
    }

    /// Each evaluation can have another graph, at the same addresses.
    void forget_graph() {
        names_.clear();
        uses_.clear();
    }

private:
    bool begin(const ggml_tensor& node) {
        // While this is off, the scheduler runs the graph in one piece.
        if (!steptrace::enabled(steptrace::Category::Compute)) return false;
        std::vector<std::string_view> inputs;
        for (const ggml_tensor* input : node.src) {
            if (input != nullptr) inputs.emplace_back(name_of(*input));
        }
        // ggml lists the innermost dimension first.
        const std::vector<std::int64_t> shape(std::make_reverse_iterator(node.ne + ggml_n_dims(&node)),
                                              std::rend(node.ne));
        steptrace::Output output(0, data_type(node.type), shape);
        // A view has no memory of its own.
        if (node.view_src == nullptr) output.bytes(ggml_nbytes(&node)).allocator(ggml_backend_buffer_name(node.buffer));

        running_ = STEPTRACE_BEGIN_ACTIVITY(name_of(node), ggml_op_desc(&node));
        for (const std::string_view input : inputs) {
            running_.input(input);
        }
        running_.output(output);
        return true;
    }

    /// TensorFlow's tools want each name once in a graph, and without parentheses: `k (view)` becomes `k/view`.
    const std::string& name_of(const ggml_tensor& tensor) {
        const auto [entry, is_new] = names_.try_emplace(&tensor, tensor.name);
        std::string& name = entry->second;
        if (is_new) {
            name.erase(std::remove_if(name.begin(), name.end(), [](char it) { return it == ' ' || it == ')'; }),
                       name.end());
            std::replace(name.begin(), name.end(), '(', '/');
            if (const int earlier = uses_[name]++; earlier > 0) name += "~" + std::to_string(earlier);
        }
        return name;
    }

    steptrace::Span running_;
    std::unordered_map<const ggml_tensor*, std::string> names_;
    std::unordered_map<std::string, int> uses_;
};

std::vector<llama_token> tokenize(const llama_vocab* vocabulary, std::string_view text) {
    STEPTRACE_REGION("tokenize", steptrace::Category::Input).field("bytes", text.size());
    const auto size = static_cast<int>(text.size());
    std::vector<llama_token> tokens(-llama_tokenize(vocabulary, text.data(), size, nullptr, 0, true, true));
    llama_tokenize(vocabulary, text.data(), size, tokens.data(), static_cast<int>(tokens.size()), true, true);
    return tokens;
}

std::string text_of(const llama_vocab* vocabulary, llama_token token) {
    std::string text(-llama_token_to_piece(vocabulary, token, nullptr, 0, 0, false), '\0');
    llama_token_to_piece(vocabulary, token, text.data(), static_cast<int>(text.size()), 0, false);
    return text;
}

int fail(std::string_view message) {
    std::cerr << message << '\n';
    return 1;
}

} // namespace

int main(int count, char** words) {
    const std::string_view prompt = count > 2 ? words[2] : "A flight recorder is";
    const std::string_view limit = count > 3 ? words[3] : "32";
    std::uint16_t steps = 0;
    const char* const limit_end = limit.data() + limit.size();
    if (count < 2 || count > 4 || std::from_chars(limit.data(), limit_end, steps).ptr != limit_end || steps == 0) {
        return fail("Usage: llama-steps MODEL.gguf [PROMPT [TOKENS]], with 1 to 65535 tokens");
    }
    llama_log_set(
        [](ggml_log_level level, const char* text, void*) { std::cerr << (level == GGML_LOG_LEVEL_ERROR ? text : ""); },
        nullptr);
    ggml_backend_load_all();
    const llama_model_ptr model(llama_model_load_from_file(words[1], llama_model_default_params()));
    if (!model) return fail("cannot load the model");
    const llama_vocab* const vocabulary = llama_model_get_vocab(model.get());
    std::vector<llama_token> tokens = tokenize(vocabulary, prompt);

    NodeRecorder recorder;
    llama_context_params parameters = llama_context_default_params();
    parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = tokens.size() + steps;
    parameters.n_threads = parameters.n_threads_batch =
        static_cast<int>(std::max(1U, std::thread::hardware_concurrency() / 2));
    parameters.cb_eval = NodeRecorder::callback;
    parameters.cb_eval_user_data = &recorder;
    const llama_context_ptr context(llama_init_from_model(model.get(), parameters));
    if (!context) return fail("cannot make a context");
    const llama_sampler_ptr sampler(llama_sampler_init_greedy());

    for (std::uint16_t id = 0; id < steps; ++id) {
        // The prompt takes far longer than a token does, so it has a session of its own.
        const auto step =
            STEPTRACE_BEGIN_STEP(id).session(id == 0 ? "prompt" : "generate").field("tokens", tokens.size());
        recorder.forget_graph();
        if (llama_decode(context.get(), llama_batch_get_one(tokens.data(), static_cast<int>(tokens.size()))) != 0) {
            step.fail("llama_decode");
            return fail("cannot evaluate the model");
        }
        STEPTRACE_REGION("sample");
        tokens = {llama_sampler_sample(sampler.get(), context.get(), -1)};
        if (llama_vocab_is_eog(vocabulary, tokens[0])) break;
        std::cout << text_of(vocabulary, tokens[0]) << std::flush;
    }
    std::cout << '\n';
}
