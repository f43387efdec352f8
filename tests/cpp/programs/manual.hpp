// What the examples in docs/cpp.md take for granted.
#include <steptrace.hpp>

#include <string>
#include <thread>
#include <vector>

struct Node {
    std::string name() const;
    const char* type() const;
    void compute() const;
};
using Graph = std::vector<Node>;

struct Reshard {
    std::string Name();
};

extern Reshard reshard;
extern steptrace::Category category;
extern int level, seq;
extern std::vector<std::string> rows;
int count_rows();
